import schedd


@schedd.task(job="adding")
def add(a, b):
    return a + b


def round_trip(number):
    return add.enqueue(number, 1).result(timeout=60)
