"""`python -m benchmarks.inserters N`: N threads that do the `orm` job with no queue, until killed."""

import sys
from threading import Thread

import django

from benchmarks import ledger

if __name__ == "__main__":
    django.setup()
    from benchmarks.site.work import insert_row

    def insert():
        [body] = ledger.bodies(1)
        while True:
            insert_row(**body)

    for _ in range(int(sys.argv[1])):
        Thread(target=insert).start()
