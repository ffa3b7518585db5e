"""What a model depends on besides its text, learnt by looking at it in this process."""
