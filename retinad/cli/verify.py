from retinad.cli.common import ConfigFile, ScanPaths, output_folder, printable
from retinad.errors import RetinadError


def verify(paths: ScanPaths = None, config: ConfigFile = None) -> None:
    """Find damaged, missing and unfinished frames in stored scans.

    Reads every frame against its checksum, and exits with 1 if anything is wrong. Frames that never arrived
    are listed, but are no damage.
    """
    from retinad.frames.indices import spell
    from retinad.store.scan import find_scans, open_scan
    from retinad.store.verify import find_faults

    folders, faulty = find_scans(paths or [output_folder(config)]), 0
    if not folders:
        raise RetinadError("there are no scans to verify there")
    for folder in folders:
        faults = list(find_faults(folder))
        faulty += bool(faults)
        gaps = [] if faults else open_scan(folder).raw.gaps
        for line in faults or [f"ok; frame {spell(gaps)} never arrived" if gaps else "ok"]:
            print(printable(f"{folder.name}: {line}"), flush=True)
    if faulty:
        raise RetinadError(f"{faulty} of {len(folders)} scans have faults")
