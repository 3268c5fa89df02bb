"""Getting a notice to where it is wanted. `engine.health` decides what is worth telling.

This code runs in a worker, or in `schedd notify-test`: never on the scheduling loop. Addresses
hold passwords, so no error here repeats one, or repeats a library's words, which might.
"""
