"""Online prediction with a saved model, from a Lab Streaming Layer stream or a replayed recording."""
