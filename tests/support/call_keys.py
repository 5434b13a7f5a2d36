"""The keys that an `Executor(key=...)` gives its calls, worked out with no cluster."""

from runrig.executor.durable.run import CallKeys, Run
from runrig.executor.launch import Launch
from runrig.executor.pickling.packing import Function, Packer
from runrig.submit import options


class Keys:
    def __init__(self, initializer=None, initargs=(), inputs=(), python=None, **others):
        parsed = options.parse({"worker": True, **others})
        self.packer = Packer(None)
        keys = CallKeys(Run("study", resume=True), self.packer)
        Launch(parsed, inputs, python, initializer, initargs, None).prepare(
            self.packer, print, keys
        )

    def __call__(self, function, /, *args, **kwargs):
        return Function(self.packer, function).pack(args, kwargs).key
