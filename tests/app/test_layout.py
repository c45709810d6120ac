"""What imports what, and what an App loads."""

import graphlib
import subprocess
import sys
from collections import defaultdict

import grimp


def test_no_import_cycle_crosses_a_package():
    """Modules of one folder may refer to each other's types. Subpackages may not."""
    graph = grimp.build_graph("jobkeel", cache_dir=None)
    packages = {module.rpartition(".")[0] for module in graph.modules}

    def folder(module):
        is_alone = module in packages or module.count(".") == 1
        return module if is_alone else module.rpartition(".")[0]

    def imports(module):
        return graph.find_modules_directly_imported_by(module)

    reached = {module: graph.find_upstream_modules(module) for module in graph.modules}
    crossing = [
        (module, other)
        for module in graph.modules
        for other in imports(module)
        if folder(module) != folder(other) and module in reached[other]
    ]
    assert crossing == []
    # Nor may two sibling packages each import some part of the other.
    needs = defaultdict(set)
    for module in graph.modules:
        for other in imports(module):
            ours, theirs = folder(module).split("."), folder(other).split(".")
            for depth, (a, b) in enumerate(zip(ours, theirs, strict=False), 1):
                if a != b:
                    needs[".".join(ours[:depth])].add(".".join(theirs[:depth]))
                    break
    graphlib.TopologicalSorter(needs).prepare()


def test_an_app_loads_no_extension_that_it_does_not_use(tmp_path):
    command = [sys.executable, "-m", "tests.app.apps.plain", f"sqlite:///{tmp_path}/jobs.db"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    # Only the declaration of the built-in job.
    assert loaded == ["csv_import", "csv_import.job", "csv_import.options"]
