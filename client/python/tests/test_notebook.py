"""Cells in a real Jupyter kernel."""

import pytest

import gpubroker

manager = pytest.importorskip("jupyter_client.manager")


class Notebook:
    def __init__(self, folder):
        self.kernel = manager.KernelManager(transport="ipc", ip=str(folder / "kernel"))
        self.kernel.start_kernel()
        self.client = self.kernel.client()
        self.client.start_channels()
        self.client.wait_for_ready()

    def run(self, cell, on_text=lambda _: None):
        """What the cell shows, with the name of its exception."""
        shown = []

        def show(message):
            shown.append(message["content"].get("text", "") + message["content"].get("ename", ""))
            on_text(shown[-1])

        self.client.execute_interactive(
            f"import gpubroker, os\n{cell}", output_hook=show, stop_on_error=False
        )
        return "".join(shown).strip()


@pytest.fixture
def notebook(node, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(node.folder))
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(node.folder))
    monkeypatch.setenv("JPY_SESSION_NAME", "/home/user1/work/Fine tuning.ipynb")
    notebook = Notebook(node.folder)
    yield notebook
    notebook.client.stop_channels()
    notebook.kernel.shutdown_kernel(now=True)


def test_a_cell_that_is_run_again_takes_nothing_more_and_a_restart_gives_all_back(node, notebook):
    for _ in range(3):
        assert notebook.run("gpubroker.use(gpus=2)\n!echo $CUDA_VISIBLE_DEVICES") == "0,1"
    assert [lease.label for lease in gpubroker.leases()] == ["Fine tuning.ipynb"]
    notebook.kernel.restart_kernel(now=True)
    node.becomes_idle()


def test_the_wait_shows_and_the_stop_button_withdraws_it(node, notebook):
    def interrupt(text):
        if "waiting for GPUs" in text:
            notebook.kernel.interrupt_kernel()

    blocker = gpubroker.acquire(gpus=4)
    shown = notebook.run("gpubroker.use()", interrupt)
    assert "number 1 in the queue" in shown and shown.endswith("KeyboardInterrupt")
    assert gpubroker.status().waiter_count == 0
    shown = notebook.run("print(gpubroker.use().gpus)", lambda text: "waiting" in text and blocker.release())
    assert shown.endswith("[0]")


def test_both_forms_of_lease_work_beside_the_kernels_event_loop(node, notebook):
    assert notebook.run("with gpubroker.lease() as lease: print(lease.gpus)") == "[0]"
    cell = "import gpubroker.aio\nasync with gpubroker.aio.lease(gpus=2) as lease: print(len(lease.gpus))"
    assert notebook.run(cell) == "2"
    node.becomes_idle()
