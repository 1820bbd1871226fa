"""Send a volume from a rig's Python code.

python send_with_publisher.py volume.npy [ADDRESS]
"""

import sys

import numpy as np

import retinad

volume = np.load(sys.argv[1])  # stands in for the camera
address = sys.argv[2] if len(sys.argv) > 2 else "tcp://127.0.0.1:5555"

with retinad.Publisher(address) as rig:  # leaving the block waits until every frame is on disk
    for b_scan in volume:
        rig.send(b_scan, scan="left-eye", modality="oct", spacing_um=(47, 3.9, 6.7))
    rig.end()
