"""The forkserver's preload module. Importing it warms up the process from which job processes are forked."""

from ystd.http.execution import worker

worker.isolate_process()
worker.warm_up_process()
