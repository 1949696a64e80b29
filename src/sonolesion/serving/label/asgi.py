"""MONAI Label's ASGI app, with the request filtering and error responses of ``sonolesion label``."""

import json
from collections.abc import Awaitable, Callable
from contextlib import redirect_stdout
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from monailabel.interfaces.exception import MONAILabelException
from starlette.types import ASGIApp

from ...compat import alias_pydicom_storage_uids
from ...errors import SonolesionError, format_user_error
from .origin_check import OriginCheckMiddleware


def import_monai_label_app() -> FastAPI:
    """Import MONAI Label's app, which reads its settings from the environment at that time."""
    alias_pydicom_storage_uids()
    with redirect_stdout(None):  # the import prints that all origins are allowed, which the origin check overrides
        from monailabel.app import app
    return app


def build_asgi_app(host: str) -> ASGIApp:
    """Return the app of a server that is bound to ``host``."""
    app = import_monai_label_app()
    app.put("/weights/{bundle}", summary="Select the active weights", tags=["Model"])(_activate_weights)
    app.router.routes.insert(0, APIRoute("/train/", _train_bundles, methods=["POST"], include_in_schema=False))
    app.middleware("http")(_handle_request)
    return OriginCheckMiddleware(app, [host])


def _get_models() -> dict[str, Any]:
    from monailabel.interfaces.utils.app import app_instance  # reads the environment on import

    return app_instance().models


async def _activate_weights(bundle: str, run: str) -> dict[str, str]:
    """Serve the weights of an earlier or a rejected `run`, or with `run=initial` those that the server started with."""
    models = _get_models()
    if bundle not in models:
        raise SonolesionError(f"there is no bundle {bundle!r}; expected one of {', '.join(models)}")
    models[bundle].runs.activate(run)
    return {"active_weights": run}


async def _train_bundles(params: dict[str, Any] | None = None, run_sync: bool = False) -> dict[str, Any]:
    """Serve OHIF's "Update Model": train the bundles with options in ``params``, or else the first, instead of all."""
    from monailabel.endpoints.train import run_model

    params, names = params or {}, list(_get_models())
    shared_params = {key: value for key, value in params.items() if key not in names}
    return {
        name: {"result": run_model(name, shared_params | params.get(name, {}), run_sync, enqueue=True), "detail": None}
        for name in [name for name in names if name in params] or names[:1]
    }


async def _handle_request(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    """Respond to a disabled endpoint or to bad input with HTTP 400 and the cause, instead of HTTP 500."""
    if (message := _get_disabled_reason(request)) is None:
        try:
            return await call_next(request)
        except json.JSONDecodeError as error:
            message = f"params is not JSON ({error})"
        except MONAILabelException as error:
            message = error.msg
        except Exception as error:
            if (message := format_user_error(error)) is None:
                raise
    return JSONResponse({"detail": message.encode(errors="backslashreplace").decode()}, 400)


def _get_disabled_reason(request: Request) -> str | None:
    """Return the error message if ``request`` is for a MONAI Label endpoint that this server disables."""
    path = request.scope["path"]
    if path.startswith("/model/") and request.method not in ("GET", "HEAD"):
        return "the server never replaces or deletes weights; start it with --checkpoint to serve other weights"
    if path.startswith("/proxy/"):
        return "the DICOMweb proxy is disabled"
    if path.startswith(("/infer/wsi/", "/infer/wsi_v2/")):
        return "whole-slide inference is not supported"
    if request.query_params.get("output") == "dicom_seg":
        return 'output=dicom_seg is not supported; for a DICOM SEG, set the parameter result_extension to ".dcm"'
    return None
