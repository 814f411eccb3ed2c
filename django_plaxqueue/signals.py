from django.dispatch import Signal

#: After each claim by a client call or a worker. Arguments: queue (its name), count.
claim_attempted = Signal()

#: Before a client call waits for jobs. Arguments: queue (its name).
wait_started = Signal()

#: Once a job's death has committed, however it died. Arguments: job (its record), using.
job_dead = Signal()
