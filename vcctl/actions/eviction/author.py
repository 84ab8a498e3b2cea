"""Who acts and why, for Events, conditions and hold records."""

from msgspec import Struct


class Author(Struct, frozen=True):
    user: str
    reason: str = ""
    beneficiary: str = ""
    """A label such as `job/train`."""
    beneficiary_namespace: str = ""
    beneficiary_queue: str = ""

    def beneficiary_for(self, namespace: str) -> str:
        """Another tenant's work is named by its queue alone."""
        if not self.beneficiary or namespace == self.beneficiary_namespace:
            return self.beneficiary
        return f"work in queue {self.beneficiary_queue}"

    def sentence(self, verb: str, namespace: str) -> str:
        purpose = f" to start {self.beneficiary_for(namespace)}" if self.beneficiary else ""
        return f"{verb} by {self.user}{purpose}" + (f": {self.reason}" if self.reason else "")
