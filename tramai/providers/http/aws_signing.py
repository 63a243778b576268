"""Signs requests with botocore's credentials, from wherever it finds them."""

import threading
from typing import TYPE_CHECKING, Any

from tramai.concurrency.bounded_threads import call_store
from tramai.concurrency.forks import PerProcess
from tramai.core.errors import ConfigurationError, ProviderError

if TYPE_CHECKING:
    import httpx


class AwsSigner:
    def __init__(self, region: str) -> None:
        self._region = region
        self._credentials: Any = None
        self._looking = PerProcess(threading.Lock)

    async def sign(self, request: "httpx.Request", content: bytes) -> list[str]:
        """Add the signature's headers to `request`. Gives the secrets that an error may echo."""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        found = self._credentials
        # Finding or renewing credentials may read files, run a program or ask a server.
        is_ready = found is not None and not (hasattr(found, "refresh_needed") and found.refresh_needed())
        keys = found.get_frozen_credentials() if is_ready else await call_store(self._find)
        signed = {"content-type": request.headers["content-type"]}
        unsigned = AWSRequest(request.method, str(request.url), signed, content)
        SigV4Auth(keys, "bedrock", self._region).add_auth(unsigned)
        request.headers.update(dict(unsigned.headers.items()))
        return [keys.access_key, keys.secret_key, keys.token or ""]

    def _find(self) -> Any:
        import botocore.session
        from botocore import exceptions

        try:
            with self._looking.get():
                self._credentials = self._credentials or botocore.session.get_session().get_credentials()
            if self._credentials is not None:
                return self._credentials.get_frozen_credentials()
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            is_transient = isinstance(error, exceptions.ConnectionError | exceptions.CredentialRetrievalError)
            raise ProviderError(
                f"botocore could not get AWS credentials: {error}", retryable=is_transient
            ) from None
        raise ConfigurationError(
            "bedrock found no credentials. Set AWS_BEARER_TOKEN_BEDROCK or pass api_key=, or sign in as for "
            "the AWS command line, such as with AWS_PROFILE."
        )


def profile_region() -> str | None:
    """The region in the user's AWS settings."""
    import botocore.session
    from botocore.exceptions import BotoCoreError

    try:
        return botocore.session.get_session().get_config_variable("region")  # type: ignore[no-any-return]
    except BotoCoreError as error:
        raise ConfigurationError(f"The AWS settings cannot be read: {error}") from None
