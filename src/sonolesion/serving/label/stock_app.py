"""The ASGI entry point of ``python -m sonolesion.serving.label start_server``. Only uvicorn imports it."""

from .asgi import import_monai_label_app
from .origin_check import OriginCheckMiddleware

app = OriginCheckMiddleware(import_monai_label_app())
