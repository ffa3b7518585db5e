def drained(level, leak):
    return level * (1 - leak)
