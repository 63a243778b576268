"""Amazon Bedrock, through Converse."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from typing import Literal

from tramai.core.errors import ConfigurationError
from tramai.core.extras import require
from tramai.core.messages import ModelRequest
from tramai.core.protocols.provider import MAX_CONCURRENCY, SchemaMode
from tramai.providers.base import HttpProvider
from tramai.providers.catalog import Vendor
from tramai.providers.http.aws_signing import AwsSigner, profile_region
from tramai.providers.http.transport import Incoming, Transport
from tramai.providers.wire import converse
from tramai.providers.wire.common import Format
from tramai.providers.wire.converse.request import output_tokens

_BEDROCK = Vendor(
    name="bedrock",
    url_variable="AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
    needs_key=False,  # without one, requests are signed
    api="converse",
    not_found_hint="Check the model's id, and that it is offered in this region.",
    schema=SchemaMode("anthropic"),
    schema_with_tools=True,
    # Support varies among the others, so their schema goes in the prompt.
    models_without_schema=r"(?!.*claude-(haiku|sonnet|opus)-(4-[5-9](?!\d)|[5-9]))",
)
_OWN_URL = re.compile(
    r"https://(?:[\w-]+\.)?bedrock-runtime[\w-]*\.([a-z0-9-]+)\.(?:vpce\.)?amazonaws\.com(?:\.cn)?(?:/|$)"
)
_NO_REGION = 'bedrock needs a region. Set AWS_REGION, or pass one as in region="us-east-1".'
_REGION = re.compile(r"[a-z]+(-[a-z0-9]+)+")


class BedrockProvider(HttpProvider):
    """Any model at Amazon Bedrock, through Converse. The prefix is `bedrock`.

    Requests carry a Bearer key if there is one. Else they are signed with botocore's credentials.
    Signing and streams need the extra `bedrock`.

    Args:
        api_key: By default `AWS_BEARER_TOKEN_BEDROCK`. With `False`, only calls that bring a key are served.
        base_url: What stands before `/model/`. By default the region's own address.
        region: By default that of `base_url`, else `AWS_REGION`, `AWS_DEFAULT_REGION` or the AWS profile's.
        client: An `httpx.AsyncClient`, which stays yours to close.
        headers: Sent with every request, in place of ours of the same name.
        max_concurrency: The most requests in flight on one event loop.
        requests_per_minute: A limit over all its models, which calls wait for.
        tokens_per_minute: Likewise, for input and output tokens together.

    Raises:
        ConfigurationError: No region is known, or the URL, the client or a limit is not valid.
    """

    def __init__(
        self,
        *,
        api_key: str | Literal[False] | None = None,
        base_url: str | None = None,
        region: str | None = None,
        client: object = None,
        headers: Mapping[str, str] | None = None,
        max_concurrency: int = MAX_CONCURRENCY,
        requests_per_minute: int | None = None,
        tokens_per_minute: int | None = None,
    ) -> None:
        given = str(base_url or getattr(client, "base_url", ""))
        url = given or os.environ.get(_BEDROCK.url_variable, "")
        self._region = _region(region, url, is_needed=not url or api_key is None)
        vendor = _BEDROCK
        if not url:
            if self._region is None:
                raise ConfigurationError(_NO_REGION)
            domain = "amazonaws.com.cn" if self._region.startswith("cn-") else "amazonaws.com"
            vendor = replace(vendor, url=f"https://bedrock-runtime.{self._region}.{domain}")
        elif given and not _OWN_URL.match(given):  # a key from the environment goes to Bedrock alone
            vendor = replace(vendor, key_variables=())
        super().__init__(
            vendor,
            api_key=api_key,
            base_url=base_url,
            client=client,
            headers=headers,
            max_concurrency=max_concurrency,
            requests_per_minute=requests_per_minute,
            tokens_per_minute=tokens_per_minute,
        )
        is_signed_in = getattr(client, "auth", None) or "authorization" in getattr(client, "headers", ())
        self._signs = api_key is None and not is_signed_in and "authorization" not in self._address.headers

    def check(self, model: str) -> None:
        """Raise `ConfigurationError` if a key cannot be sent, or if there is none and no way to sign."""
        super().check(model)
        if self._signs and "authorization" not in self._address.headers:  # a tenant's key may have come
            require("bedrock", "Bedrock with no key in AWS_BEARER_TOKEN_BEDROCK or api_key=", "botocore")
            if self._region is None:
                raise ConfigurationError(_NO_REGION)

    def _default_max_tokens(self, request: ModelRequest) -> int | None:
        return output_tokens(request)

    @cached_property
    def _transport(self) -> Transport:
        from tramai.providers.http.direct import DirectTransport  # slow to import

        sign = AwsSigner(self._region).sign if self._signs and self._region else None
        return DirectTransport(self._address, self._client, sign)

    def _format(self, request: ModelRequest) -> Format:
        return converse.FORMAT

    async def _send(self, request: ModelRequest, *, stream: bool) -> tuple[Format, Incoming]:
        if stream:
            require("bedrock", "A stream from Bedrock", "botocore")
        return await super()._send(request, stream=stream)


def _region(given: object, url: str, *, is_needed: bool) -> str | None:
    if given is None and (own := _OWN_URL.match(url)):
        return own[1]
    region = given or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if region is None and is_needed and find_spec("botocore"):
        region = profile_region()
    if region is None or (isinstance(region, str) and _REGION.fullmatch(region)):
        return region  # it becomes part of a host's name
    raise ConfigurationError(f'The AWS region must be a name such as "us-east-1", not {region!r}.')
