from retinad.cli.common import ConfigFile, printable
from retinad.errors import RetinadError, cause_of


def doctor(config: ConfigFile = None) -> None:
    """Check this machine and its config, and time it.

    It tries the ports, the disk and each processor. Run it while the daemon is stopped.
    It exits with 1 if a check fails.
    """
    from retinad.daemon.checks import all_checks
    from retinad.daemon.config_file import load_config

    checks, failed = list(all_checks(load_config(config))), 0
    print("ok      config")
    for subject, check in checks:
        try:
            print(printable(f"ok      {subject}: {check()}"), flush=True)
        except (RetinadError, OSError) as error:
            failed += 1
            print(printable(f"FAILED  {subject}: {cause_of(error)}"), flush=True)
    if failed:
        raise RetinadError(f"{failed} of {len(checks)} checks failed")
