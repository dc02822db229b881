"""The exception whose message the panel shows unchanged."""


class UserError(Exception):
    """A failed step. `message` names the cause and the remedy; `details` holds diagnostic output."""

    def __init__(self, message: str, details: str = "", codes: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.details = details
        self.codes = codes
        """The codes of the package's notices that `message` was made from."""
