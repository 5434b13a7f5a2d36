"""Trains one model, saves it, and prints its score as JSON. To try six, from this folder:

runrig run --ship --grid c=1,10 --grid gamma=0.001,0.01,0.1 -- python train.py {c} {gamma}
runrig results last --sort -accuracy
"""

import json
import pickle
import sys
from pathlib import Path

import digits

model, accuracy = digits.train(penalty=float(sys.argv[1]), gamma=float(sys.argv[2]))
Path("model.pickle").write_bytes(pickle.dumps(model))
print(json.dumps({"accuracy": round(accuracy, 4), "vectors": int(model[-1].n_support_.sum())}))
