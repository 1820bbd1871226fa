"""Read a stored scan.

python read_scan.py scans/20270102T063155.017Z_left-eye
"""

import sys

import retinad

scan = retinad.open_scan(sys.argv[1])
print(f"{scan.id}: {scan.raw.shape} {scan.raw.dtype}, missing {scan.missing}, spacing {scan.raw.spacing_um}")
if scan.restored is not None:
    middle = len(scan.restored) // 2
    removed = scan.raw[middle] - scan.restored[middle]
    print(f"restoring frame {middle} removed noise with a standard deviation of {removed.std():.1f}")
