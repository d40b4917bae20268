"""Classification and regression on images: sketched convolutions, with an exact kernel on top."""
