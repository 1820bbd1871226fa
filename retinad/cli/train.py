import sys
from collections import deque
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

import typer

from retinad.cli.common import Overwrite
from retinad.errors import RetinadError, UsageError

if TYPE_CHECKING:
    from retinad.models.training.loop import Training

_REPORTS = 20  # lines of progress in a run, for logs that show no bar


def train(
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write; ends in .onnx.")],
    network: Annotated[str, typer.Option(help="default or fei2017 for ao-cnn; oct for oct-cnn.")] = "default",
    recipe: Annotated[str, typer.Option(help="What to simulate: default, or paper.")] = "default",
    paper_share: Annotated[float, typer.Option(help="The share of the paper's scenes in the default recipe.")] = 0.12,
    steps: Annotated[int, typer.Option(help="About 15 steps take a second on one core.")] = 20_000,
    batch: Annotated[int, typer.Option(help="Examples in a step. A GPU is best used with 256.")] = 8,
    seed: Annotated[int, typer.Option(help="The same seed and options give the same weights.")] = 0,
    learning_rate: Annotated[float, typer.Option(help="The peak; it warms up, then falls to 0.")] = 0.002,
    caution: Annotated[float, typer.Option(help="More leaves lost cones out, and misses more dim ones.")] = 5.0,
    start_from: Annotated[str | None, typer.Option(metavar="MODEL", help="Go on from a model's weights.")] = None,
    wavelength_nm: Annotated[float | None, typer.Option(help="Of your rig's imaging light.")] = None,
    pupil_mm: Annotated[float | None, typer.Option(help="The diameter of your rig's beam at the eye.")] = None,
    pixel_um: Annotated[float | None, typer.Option(help="The size of your rig's pixel on the retina.")] = None,
    threads: Annotated[int, typer.Option(min=1, help="The cores to use.")] = 1,
    device: Annotated[str, typer.Option(help="cpu, or cuda to learn on a GPU while the cores simulate.")] = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Train a network for ao-cnn or oct-cnn on simulated retinas.

    Give the wavelength, the pupil and the pixel size to train for one AO rig. To resume a run that was stopped,
    repeat its command.
    """
    rig = {"wavelength_nm": wavelength_nm, "pupil_mm": pupil_mm, "pixel_um": pixel_um}
    if 0 < sum(value is None for value in rig.values()) < len(rig):
        raise UsageError("a rig needs all three of --wavelength-nm, --pupil-mm and --pixel-um")
    if output.suffix != ".onnx" or output.is_dir():
        raise UsageError(f"the output must be a file that ends in .onnx, not {output}")
    if output.exists() and not overwrite:
        raise UsageError(f"{output} exists already; choose another name, or pass --overwrite")
    if not (find_spec("torch") and find_spec("onnx")):
        raise RetinadError("training needs torch and onnx: in retinad's checkout, run pip install '.[train]'")

    from retinad.models.training.export import export
    from retinad.models.training.loop import Plan, Training
    from retinad.settings import parse

    options = {"network": network, "recipe": recipe, "steps": steps, "seed": seed, "learning_rate": learning_rate}
    options |= {"paper_share": paper_share, "caution": caution, "batch": batch, "start_from": start_from}
    plan = parse(Plan, options | {"rig": None if pixel_um is None else rig}, "train")
    output.parent.mkdir(parents=True, exist_ok=True)
    checkpoint = output.with_suffix(".checkpoint")
    training = Training(plan, checkpoint, threads, device)
    if training.step:
        print(f"Resuming from step {training.step} of {checkpoint}", file=sys.stderr)
    _show_progress(training, steps)
    difference = export(training.network.cpu(), output, plan.model_dump_json())
    checkpoint.unlink()
    print(f"Wrote {output}, which agrees with torch to {difference:.0e}. Use it with --set model={output}")


def _show_progress(training: "Training", steps: int) -> None:
    from rich.console import Console
    from rich.progress import Progress

    recent: deque[float] = deque(maxlen=500)
    with Progress(console=Console(file=sys.stderr)) as progress:
        task = progress.add_task("Training", total=steps, completed=training.step)
        for loss in training.run():
            recent.append(loss)
            progress.advance(task)
            if training.step % max(steps // _REPORTS, 1) == 0:
                progress.console.print(f"step {training.step} of {steps}: loss {fmean(recent):.4g}")
