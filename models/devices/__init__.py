"""What makes Keras' `fit` on several devices give the result of one device."""
