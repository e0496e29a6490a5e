"""Our S3 file system: it waits out short outages, and caches no listing, since others write too."""

import asyncio
import io
import math
import os
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import closing
from typing import IO, Any, ClassVar, Self, TypeVar
from urllib.parse import urlsplit

from aiohttp import ClientError as TransportError
from botocore import exceptions as boto
from fsspec.asyn import sync_wrapper
from s3fs import S3FileSystem
from s3fs.core import S3_RETRYABLE_ERRORS
from s3fs.errors import translate_boto_error
from upath.implementations.cloud import S3Path

from panopose.errors import StorageError

PATIENCE = "PANOPOSE_S3_PATIENCE_S"
_DEFAULT_PATIENCE_S = 60
_LONGEST_PAUSE_S = 2.0
_CONNECTIONS, _CHUNK_BYTES = 64, 2**20
_NO_CONNECTION = (*S3_RETRYABLE_ERRORS, boto.ConnectionError, TransportError, ConnectionError)
_BUSY = (408, 429, 500, 502, 503, 504)
_TRY_AGAIN = ("RequestTimeout", "ConditionalRequestConflict", "XAmzContentSHA256Mismatch")
_ABOUT_THE_OBJECT = (404, 412, 416)
_WRITES = ("put_object", "copy_object", "complete_multipart_upload", "delete_object", "delete_objects")

T = TypeVar("T")


class PatientS3Path(S3Path):
    """Carries `PatientS3` to every path that is made from it, and through pickling. Nothing is registered."""

    __slots__ = ()

    def __new__(cls, *_: Any, **__: Any) -> Self:
        return object.__new__(cls)  # `UPath` would choose the class by the protocol

    @classmethod
    def _fs_factory(cls, urlpath: str, protocol: str, storage_options: Mapping[str, Any]) -> "PatientS3":
        """One of the hooks that `UPath` documents for subclasses."""
        return PatientS3(**storage_options)

    def read_bytes(self) -> bytes:
        """In one request. An open file would first ask for the size."""
        return self.fs.cat_file(self.path, max_concurrency=1)


class PatientS3(S3FileSystem):
    fences: ClassVar[dict[str, Callable[[], None]]] = {}
    """By `bucket/prefix/`. Each is called before every attempt to write there, and may forbid it by raising."""
    _gave_up: ClassVar[float] = -math.inf

    def __init__(self, *args: Any, config_kwargs: dict[str, Any] | None = None, **options: Any) -> None:
        retries = {"total_max_attempts": 1}  # or botocore's would multiply ours
        config = {"retries": retries, "max_pool_connections": _CONNECTIONS} | (config_kwargs or {})
        super().__init__(*args, config_kwargs=config, **options | {"use_listings_cache": False})

    @staticmethod
    def patience_s() -> float:
        """How long an outage may last."""
        text = os.environ.get(PATIENCE, str(_DEFAULT_PATIENCE_S))
        if not text.replace(".", "", 1).isdecimal() or not float(text):
            raise StorageError(f"{PATIENCE}={text}: give the seconds for which an outage is waited out, such as 60.")
        return float(text)

    async def set_session(self, *args: Any, **options: Any) -> Any:
        try:
            session = await super().set_session(*args, **options)
            endpoint = urlsplit(session.meta.endpoint_url)
            if endpoint.scheme in ("http", "https") and endpoint.port != 0:
                return session
        except ValueError as error:
            if not re.search("endpoint|port|URL", str(error), re.IGNORECASE):
                raise
        # The value is not repeated, since it may hold a password.
        raise StorageError("AWS_ENDPOINT_URL: the S3 endpoint is no URL. Write it as https://HOST or http://HOST:PORT.")

    async def _call_s3(self, method: str, *defaults: Any, **request: Any) -> Any:
        async def attempt() -> Any:
            self._check_fences(method, request)
            await self.set_session()
            call = getattr(await self.get_s3(request.get("Bucket")), method)
            response = await call(**self._get_s3_method_kwargs(call, *defaults, **request))
            if method == "get_object":  # a connection can also break while the body is read
                response["Body"] = await _Body.of(response["Body"])
            return response

        return await _patiently(attempt, request.get("Bucket", ""))

    async def _read_into(self, path: str, file: IO[bytes]) -> None:
        """A whole object in one request, with little of it in memory at a time. `file` appends."""
        bucket, key, _ = self.split_path(path)

        async def attempt() -> None:
            await self.set_session()
            response = await (await self.get_s3(bucket)).get_object(Bucket=bucket, Key=key, **self.req_kw)
            with closing(response["Body"]) as body:
                file.truncate(0)
                while chunk := await body.read(_CHUNK_BYTES):
                    file.write(chunk)

        await _patiently(attempt, bucket)

    async def _iterdir(self, bucket: str, *args: Any, **options: Any) -> AsyncIterator[dict[str, Any]]:
        """s3fs lists without `_call_s3`."""
        listing = super()._iterdir

        async def attempt() -> list[dict[str, Any]]:
            return [entry async for entry in listing(bucket, *args, **options)]

        for entry in await _patiently(attempt, bucket):
            yield entry

    async def _exists(self, path: str) -> bool:
        """For a bucket, s3fs takes any failure for a no. fsspec does the same in `_isfile`."""
        return await self._kind(path) is not None

    async def _isfile(self, path: str) -> bool:
        return await self._kind(path) == "file"

    async def _mkdir(self, path: str, *args: Any, **options: Any) -> None:
        """Folders need no making, and s3fs would create a mistyped bucket."""

    # s3fs binds these to its own coroutines, not to a subclass's.
    call_s3, exists, mkdir = sync_wrapper(_call_s3), sync_wrapper(_exists), sync_wrapper(_mkdir)

    async def _kind(self, path: str) -> str | None:
        try:
            return (await self._info(path))["type"]
        except FileNotFoundError:
            return None

    def _check_fences(self, method: str, request: dict[str, Any]) -> None:
        if method in _WRITES and not {"IfMatch", "IfNoneMatch"} & request.keys():  # the server guards those itself
            key = request.get("Key") or request["Delete"]["Objects"][0]["Key"]
            for prefix, fence in list(self.fences.items()):
                if f"{request['Bucket']}/{key}".startswith(prefix):
                    fence()


class _Body:
    """Stands in for aiobotocore's stream, once that has been read to its end."""

    def __init__(self, content: bytes) -> None:
        self._file = io.BytesIO(content)

    @classmethod
    async def of(cls, stream: Any) -> "_Body":
        try:
            return cls(await stream.read())
        finally:
            stream.close()

    async def read(self, size: int = -1) -> bytes:
        return self._file.read(size)

    def close(self) -> None:
        self._file.close()


async def _patiently(attempt: Callable[[], Awaitable[T]], bucket: str) -> T:
    patience, pause, since = PatientS3.patience_s(), 0.05, math.inf
    while True:
        try:
            result = await attempt()
        except (*_NO_CONNECTION, boto.BotoCoreError, boto.ClientError) as error:
            if not _may_pass(error):
                raise _explained(error, bucket) from None
            now = time.monotonic()
            since = min(since, now)
            if now - since >= patience:
                PatientS3._gave_up = now
            if now - PatientS3._gave_up < patience:  # what tidies up after a long outage does not wait again
                raise StorageError(
                    f"s3://{bucket}: no answer for {patience:g} s ({_cause(error)}). Check the network and "
                    "AWS_ENDPOINT_URL, and run the command again; finished work is kept."
                ) from None
        else:
            PatientS3._gave_up = -math.inf
            return result
        await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE_S, patience / 10))


def _may_pass(error: Exception) -> bool:
    if isinstance(error, boto.ClientError):
        return _status(error) in _BUSY or _cause(error) in _TRY_AGAIN
    return isinstance(error, _NO_CONNECTION)


def _explained(error: Exception, bucket: str) -> Exception:
    """The server's own words are left out, since they may quote the key."""
    where, cause = f"s3://{bucket}", _cause(error)
    if isinstance(error, boto.NoCredentialsError | boto.PartialCredentialsError):
        return StorageError(
            f"{where}: there are no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
        )
    if cause == "NoSuchBucket" or (_status(error) == 404 and error.operation_name == "HeadBucket"):  # type: ignore[attr-defined]
        return StorageError(f"{where}: there is no such bucket. Check its name, or create it.")
    if _status(error) in _ABOUT_THE_OBJECT:
        return translate_boto_error(error)
    if _status(error) in (401, 403):
        return StorageError(
            f"{where}: the server refuses these credentials ({cause}). Check the key, its secret and what it may do."
        )
    return StorageError(f"{where}: the request failed ({cause}). Check the URL and the AWS settings.")


def _status(error: Exception) -> int | None:
    return error.response["ResponseMetadata"].get("HTTPStatusCode") if isinstance(error, boto.ClientError) else None


def _cause(error: Exception) -> str:
    return error.response["Error"].get("Code", "") if isinstance(error, boto.ClientError) else type(error).__name__
