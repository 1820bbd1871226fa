"""Send a volume with pyzmq alone, waiting for each acknowledgement.

python send_with_pyzmq.py volume.npy [ADDRESS]
"""

import sys
import uuid

import numpy as np
import zmq

volume = np.load(sys.argv[1])  # stands in for the camera
socket = zmq.Context().socket(zmq.REQ)
socket.connect(sys.argv[2] if len(sys.argv) > 2 else "tcp://127.0.0.1:5555")

scan = {"run": uuid.uuid4().hex, "scan": "left-eye", "count": len(volume)}
for index, b_scan in enumerate(volume):
    socket.send_json({"dtype": b_scan.dtype.str, "shape": b_scan.shape, "index": index, **scan}, zmq.SNDMORE)
    socket.send(b_scan.tobytes())
    answer = socket.recv_json()
    if not answer["ok"]:
        sys.exit(answer["error"])
