from retinad.cli.common import ConfigFile


def run(config: ConfigFile = None) -> None:
    """Run the daemon: record every frame, and restore behind it.

    Without a config it takes OCT frames at tcp://127.0.0.1:5555, writes into ./scans and serves
    http://127.0.0.1:9410/. Stop it with Ctrl-C or SIGTERM; what is not yet restored waits on disk.
    """
    from retinad.daemon.config_file import load_config
    from retinad.daemon.logs import log_in_background
    from retinad.daemon.service import serve

    finish_log = log_in_background()
    try:
        serve(load_config(config))
    finally:
        finish_log()
