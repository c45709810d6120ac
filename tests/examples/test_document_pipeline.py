from tests.examples.test_workflow_examples import load, run_with_worker


def test_it_publishes_what_is_approved_and_removes_the_other_uploads(example, monkeypatch):
    lines, worker = run_with_worker(example, "document_pipeline")
    assert lines == [
        "Sales rose. Costs fell. (approved by the editor)",
        "Fail: the editor rejected it. Last step: remove_upload",
        "Fail: a page could not be summarized. Last step: remove_upload",
    ]
    assert "(waits for the signal 'review', until 20" in worker.output

    monkeypatch.chdir(example.folder)
    module = load(example, "document_pipeline")
    with module["app"].fake() as queue:
        handle = module["process"].enqueue("One page.")
        queue.crash_after(module["upload"])
        queue.drain()
        assert handle.info().error.message == "nobody reviewed it in three days"
        assert len(list((example.folder / "uploads").iterdir())) == 1  # the approved one

        module["app"].retry(handle.id, from_step="upload")
        handle.signal("review", module["Review"](True, "the editor"))
        queue.drain()
        assert (example.folder / handle.result()).read_text().startswith("One page. (approved")
