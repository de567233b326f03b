"""The server's routes, and their OpenAPI description."""

import asyncio
import base64
import hashlib
import json
import re
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from hornwork import __version__
from hornwork.serving import guard, jobs, limits
from hornwork.serving.limits import Refusal
from hornwork.serving.predictor import Predictor
from hornwork.tasks.base import Service

_PAGE = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
_REFUSALS = {
    400: "An input is bad.",
    401: "The token is missing or wrong.",
    403: "Another host name or another site's page sent the request.",
    413: "The request is too large.",
    503: "Too many requests are waiting, or the gallery cannot be read.",
}


def build(predictor: Predictor, token: str) -> FastAPI:
    service, page_headers = predictor.service, {"Content-Security-Policy": _policy()}
    # FastAPI's own pages of documentation would load scripts from the internet.
    app = FastAPI(title="Hornwork", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(guard.Guard, token=token)

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return Response(_PAGE, headers=page_headers, media_type="text/html")

    @app.get("/health", description="Answers once the model is loaded and warm.")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.post(
        "/predict",
        description=f"{jobs.describe(service)} It gives the records of `hornwork predict`.",
        openapi_extra=_openapi(service, bool(token)),
    )
    async def predict(request: Request) -> Response:
        try:
            if guard.is_upload(request.headers):
                job = jobs.of_files(service, await _uploads(request), predictor.folder)
            else:
                job = jobs.of_json(
                    service, await _inputs(request), predictor.folder, predictor.encoding
                )
        except ClientDisconnect:
            raise Refusal(400, "The request ended early.") from None
        records = await asyncio.wrap_future(predictor.submit(job))
        return Response(json.dumps({"predictions": records}), media_type="application/json")

    describe = app.openapi
    schemes = {"components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}}
    app.openapi = lambda: describe() | schemes  # type: ignore[method-assign]
    return app


async def _uploads(request: Request) -> list[tuple[str, bytes]]:
    try:
        async with request.form(max_files=limits.MAX_FILES, max_fields=limits.MAX_FILES) as form:
            files = [x for x in form.getlist("files") if isinstance(x, UploadFile)]
            return [(x.filename or "file", await x.read()) for x in files]
    except HTTPException as error:
        raise Refusal(413 if "Too many" in error.detail else 400, error.detail) from None
    except ValueError:
        raise Refusal(400, "The body is not valid multipart data.") from None


async def _inputs(request: Request) -> Any:
    try:
        body = json.loads(await request.body())
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"The body is not valid JSON: {error}.") from None
    return body.get("inputs") if isinstance(body, dict) else None


def _policy() -> str:
    """Return a content security policy under which only the page's own script runs."""
    (script,) = re.findall("<script>(.*)</script>", _PAGE, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "img-src data:; connect-src 'self'; frame-ancestors 'none'"
    )


def _list_in(key: str, items: dict) -> dict:
    listed = {key: {"type": "array", "items": items}}
    return {"schema": {"type": "object", "required": [key], "properties": listed}}


def _openapi(service: Service, needs_token: bool) -> dict[str, Any]:
    cell = {"type": ["string", "number", "boolean", "null"]}
    kinds = [
        service.text and {"type": "string", "description": service.text},
        service.columns and {"type": "object", "properties": dict.fromkeys(service.columns, cell)},
    ]
    if service.files:
        content = {"multipart/form-data": _list_in("files", {"type": "string", "format": "binary"})}
    else:
        items = {"anyOf": [x for x in kinds if x]} if any(kinds) else {}
        content = {"application/json": _list_in("inputs", items)}
    answer = {"content": {"application/json": _list_in("predictions", {"type": "object"})}}
    return {
        "requestBody": {"required": True, "content": content},
        "responses": {"200": answer, **{str(x): {"description": y} for x, y in _REFUSALS.items()}},
        **({"security": [{"token": []}]} if needs_token else {}),
    }
