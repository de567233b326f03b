"""Networks from pixels or sounds to features."""
