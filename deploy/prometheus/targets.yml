# One address for each rig.
- targets: ["127.0.0.1:9410"]
