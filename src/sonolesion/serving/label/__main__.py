"""``python -m sonolesion.serving.label``: MONAI Label's command line, with pydicom 3 support and an origin check."""

import argparse
import os

from monailabel.main import Main

from .origin_check import ALLOWED_HOSTS_VARIABLE


class StockCommand(Main):
    """MONAI Label's command line. ``start_server`` defaults to the loopback address and to :mod:`.stock_app`."""

    def args_start_server(self, parser: argparse.ArgumentParser) -> None:
        super().args_start_server(parser)
        parser.set_defaults(host="127.0.0.1", uvicorn_app=f"{__package__}.stock_app:app")

    def action_start_server(self, args: argparse.Namespace) -> None:
        # With --workers, uvicorn imports the app in other processes, which inherit only the environment.
        os.environ[ALLOWED_HOSTS_VARIABLE] = f"{args.host},{os.environ.get(ALLOWED_HOSTS_VARIABLE, '')}"
        # The app would unload an archive's scripts package before each stage, and its deferred imports would fail.
        os.environ.setdefault("MONAI_LABEL_RELOAD_APP_LIB", "false")
        super().action_start_server(args)


if __name__ == "__main__":
    StockCommand().run()
