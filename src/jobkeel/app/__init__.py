"""What a program touches: the App, its jobs, calls, handles and workflows."""
