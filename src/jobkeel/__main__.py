from jobkeel.cli import main

main()
