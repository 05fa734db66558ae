"""The published CorrGAN and cCorrGAN."""
