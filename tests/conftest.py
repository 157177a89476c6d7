import gc
import os
from pathlib import Path

import pytest

# Workers that each start a thread for every core spend their time waiting for one another.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"

os.environ.setdefault("FOL_CACHE", str(Path(__file__).parent.parent / "build" / "kernels"))


@pytest.fixture(autouse=True, scope="session")
def verified_after_every_pass():
    from fol.compiler import pipeline
    from fol.compiler.ir.nodes import Node
    from fol.compiler.ir.verifier import verify

    def verified(task, inputs, stages=pipeline.stages):
        gone = set()
        for stage in stages(task, inputs):
            gone.update(stage.removes)
            verify([node for node in stage.content if isinstance(node, Node)], gone)
            yield stage

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "stages", verified)
        yield


def pytest_collection_finish():
    # Otherwise every full collection walks all that torch and the test modules have made.
    gc.freeze()
    gc.set_threshold(20_000)
