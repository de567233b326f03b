"""`hornwork search`: which MobileNetV2 stages classify best under a limit of FLOPs."""
