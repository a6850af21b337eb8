"""Running an int64 model."""

from dataclasses import dataclass

import numpy as np

from jst import progress
from jst.data.outputs import check_output_path, write_outputs
from jst.data.samples import DataSource, read_samples
from jst.errors import OutOfRangeError
from jst.files import StrPath, refuse_overwrite
from jst.int64.runtime import Int64Session
from jst.tensors import Ints, Reals


@dataclass(frozen=True)
class RunResult:
    """Each sample's integer outputs by name, and the scale of each output."""

    samples: list[dict[str, Ints]]
    scales: dict[str, int]

    @property
    def reals(self) -> dict[str, Reals]:
        """Each output in real values, with the samples on a new first axis."""
        return {
            name: np.stack([sample[name] for sample in self.samples]) / float(scale)
            for name, scale in self.scales.items()
        }


def run_model(model: StrPath, data: DataSource, output: StrPath | None = None) -> RunResult:
    """Run every sample in ONNX Runtime, and write the outputs if a path is given."""
    if output is not None:
        check_output_path(output)
        refuse_overwrite(output, model, data)
    session = Int64Session(model)
    samples = read_samples(data, [port.spec for port in session.graph.inputs])
    result = RunResult([], {port.spec.name: port.scale for port in session.graph.outputs})
    for index, sample in enumerate(progress.track(samples, "Running")):
        try:
            result.samples.append(session.run(sample))
        except OutOfRangeError as error:
            place = f"Sample {index}: " if len(samples) > 1 else ""
            raise OutOfRangeError(place + error.message, error.remedy) from error
    if output is not None:
        write_outputs(output, result.samples, result.scales)
    return result
