"""Write a trained network as an ONNX file, and prove that the file computes what torch does."""

import io
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch

from retinad.errors import RetinadError
from retinad.models.session import open_session
from retinad.models.training.networks import Network
from retinad.store.outputs import whole_or_nothing

_TOLERANCE = 1e-4  # relative to the largest output


def export(network: Network, path: Path, training: str) -> float:
    """Export with free height and width, and return the largest relative difference from torch."""
    graph = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but the newer one needs onnxscript and records source paths.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            (torch.zeros(1, network.channels, 128, 128),),
            graph,  # type: ignore[arg-type]
            input_names=["frame"],
            output_names=["restored"],
            dynamic_axes={"frame": {2: "height", 3: "width"}, "restored": {2: "out_height", 3: "out_width"}},
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(graph.getvalue())
    usage = {key: str(value) for key, value in network.usage if value is not None}
    onnx.helper.set_model_props(model, usage | {"training": training})

    with whole_or_nothing(path, overwrite=True) as draft:
        draft.write_bytes(model.SerializeToString())
        difference = max(_difference(network, draft, shape) for shape in [(48, 208), (176, 128)])
        if not difference <= _TOLERANCE:
            raise RetinadError(f"the exported network differs from torch's by {difference:.1e}, so it was not kept")
    return difference


def _difference(network: Network, path: Path, shape: tuple[int, int]) -> float:
    frame = np.random.default_rng(0).random((1, network.channels, *shape), np.float32)
    with torch.no_grad():
        expected = network(torch.from_numpy(frame)).numpy()
    exported = open_session(str(path), "cpu").runtime.run(None, {"frame": frame})[0]
    return float(np.abs(exported - expected).max() / np.abs(expected).max())
