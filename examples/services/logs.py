"""A log store with a long page for every host."""

from .loopback import Service


class Logs(Service):
    def __init__(self) -> None:
        super().__init__()
        self.served: dict[int, str] = {}

    def log(self, host: int) -> str:
        lines = [f"host-{host} job-{host * 1000 + n} finished in {(host * 31 + n * 7) % 900} ms" for n in range(300)]
        if host == 17:
            lines[0] = "host-17 disk is 99% full"
        self.served[host] = "\n".join(lines)
        return self.served[host]
