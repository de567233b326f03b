"""`hornwork search`: architecture search over MobileNetV2 stages under a FLOP limit."""
