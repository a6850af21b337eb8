import onnxruntime
import pytest

import jst_ops
from jst.int64.evaluate import evaluate
from jst.int64.file import save_graph
from tests.int64.runtime import Int64Session


@pytest.fixture
def path(tmp_path):
    return tmp_path / "modèle 1.int64.onnx"


@pytest.fixture
def runners(path):
    """For a graph: `evaluate`, Int64Session, and a plain session with and without optimizations."""

    def plain(graph, level):
        options = jst_ops.session_options()
        options.graph_optimization_level, options.log_severity_level = level, 4
        session = onnxruntime.InferenceSession(path, options)
        names = [port.spec.name for port in graph.outputs]
        return lambda sample: dict(zip(names, session.run(None, sample), strict=True))

    def make(graph):
        save_graph(graph, path)
        levels = onnxruntime.GraphOptimizationLevel
        plains = [plain(graph, level) for level in (levels.ORT_ENABLE_ALL, levels.ORT_DISABLE_ALL)]
        return [lambda sample: evaluate(graph, sample), Int64Session(path).run, *plains]

    return make
