"""The keys that an `Executor(key=...)` gives its calls, worked out with no cluster."""

from runrig.executor.durable.run import Run
from runrig.executor.launch import Launch
from runrig.executor.pickling.packing import Function, Packer
from runrig.submit import options


class Keys:
    def __init__(self, initializer=None, initargs=(), inputs=(), python=None, **others):
        run = Run("study", resume=True)
        parsed = options.parse({"worker": True, **others})
        self.packer = Packer(None, run)
        Launch(parsed, inputs, python, initializer, initargs, None).prepare(self.packer, print)

    def __call__(self, function, /, *args, **kwargs):
        return Function(self.packer, function).pack(args, kwargs).key
