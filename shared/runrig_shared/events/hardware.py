"""What a probe finds on a machine. A version is 100 x major + minor, and 0 where there is none."""

from typing import Annotated

from pydantic import Field

from runrig_shared import limits
from runrig_shared.answers import nodes
from runrig_shared.events.base import Count, Model

Short = Annotated[str, Field(max_length=limits.MAX_NAME)]
Flops = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def dotted(version: int) -> str | None:
    return f"{version // 100}.{version % 100}" if version else None


class Gpu(Model):
    """A card, a MIG instance, or an OpenCL CPU device that the agent was told to admit."""

    uuid: Short
    vendor: Short  # nvidia, amd, intel, apple, qualcomm or other
    name: Short
    memory: Annotated[int, Field(ge=1, le=limits.MAX_MEMORY)]
    capability: Count = 0
    driver: Short = ""
    cuda: Count = 0
    opencl: Count = 0
    flops: Flops = 0.0  # its peak
    mig: bool = False
    cpu: bool = False
    exclusive: bool = False  # its driver lets only one process use it at a time
    unified: bool = False  # its memory is the machine's own
    ordinal: Count | None = None  # among its vendor's devices on the machine, hidden ones too
    opencl_platform: Short = ""  # the name of the platform that has it
    foreign: Count = 0  # memory that processes outside Runrig hold
    idle_since: Annotated[float, Field(ge=0, lt=1 << 35)] | None = None  # while tasks hold it

    @property
    def offered(self) -> int:
        return max(0, self.memory - self.foreign)

    def shown(self) -> nodes.Gpu:
        """Return it as `runrig nodes` and `runrig probe` show it."""
        return nodes.Gpu(
            **self.model_dump(include={"uuid", "vendor", "name", "memory", "flops", "mig", "cpu"}),
            foreign_memory=self.foreign,
            idle_since=self.idle_since,
            capability=dotted(self.capability),
            driver=self.driver or None,
            cuda=dotted(self.cuda),
            opencl=dotted(self.opencl),
        )


class Host(Model):
    platforms: tuple[Short, ...] = Field(default=(), max_length=20)  # what it runs; its own first
    os: Short = ""
    libc: Count = 0  # glibc's version
    cpu: Short = ""
    cpu_flags: str = Field(default="", max_length=8000)  # with spaces between
    flops: Flops = 0.0  # of one CPU, as measured
