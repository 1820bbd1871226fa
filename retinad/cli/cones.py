import sys
from pathlib import Path
from typing import Annotated

import typer

from retinad.cli.common import (
    Overwrite,
    ReadAssignments,
    Threads,
    Where,
    pairs_from,
    printable,
    read_options,
    settings_from,
    with_progress,
)
from retinad.errors import RetinadError, cause_of

SUMMARY = "mosaics.csv"


def cones(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="AO videos or images, scans, or folders of either.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")],
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="A setting of cones, such as pixel_um=0.45, or of another step, such as"
            " ao-average.desinusoid=ruling.avi. May be repeated.",
        ),
    ] = None,
    restore: Annotated[bool, typer.Option(help="Deblur the average with ao-cnn before counting.")] = True,
    where: Where = None,
    read: ReadAssignments = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Average AO videos, and count their cones.

    Each gets its average, a CSV of its cones, a density map and a Voronoi overlay. mosaics.csv has a line for each,
    with its labels. Example: retinad cones videos/*.avi -o study --set pixel_um=0.45
    """
    import numpy as np

    from retinad.engine.cone_study import measure_video, study_steps, summary_line, unused_stem, videos_in
    from retinad.formats.csv_tables import write_csv
    from retinad.frames.labels import matches
    from retinad.frames.tables import joined
    from retinad.store.inputs import open_inputs
    from retinad.store.outputs import whole_or_nothing

    steps, options, wanted = study_steps(settings_from(assignments), restore), read_options(read), pairs_from(where)
    groups, lines, stems, failed = videos_in(inputs, options), [], set[str](), 0
    with whole_or_nothing(output / SUMMARY, overwrite) as draft:
        for paths in with_progress(groups, len(groups), "Measuring"):
            name, labels = paths[0].name, {}
            try:
                for name, frames in open_inputs(paths, options):
                    if matches(labels := frames.labels, wanted):
                        lines.append(
                            measure_video(name, frames, steps, output / unused_stem(name, stems), overwrite, threads)
                        )
            except (RetinadError, OSError) as error:  # one bad video must not stop a day's work
                failed += 1
                lines.append(summary_line(name, labels, {"reason": np.array([cause_of(error)])}))
                print(printable(f"{name}: {cause_of(error)}"), file=sys.stderr)
        if not lines:
            raise RetinadError("there is no such AO video there")
        write_csv(
            draft, joined([{SUMMARY: line} for line in sorted(lines, key=lambda line: "count" not in line)])[SUMMARY]
        )
    print(printable(f"Measured {len(lines) - failed} of {len(lines)} scans; the statistics are in {output / SUMMARY}"))
    if failed:
        raise RetinadError(f"{failed} of {len(lines)} scans could not be measured")
