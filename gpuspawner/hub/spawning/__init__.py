"""The steps of one spawn, from its options to its running pod."""
