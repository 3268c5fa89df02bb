"""What runs in a job's own interpreter, which may be as old as Python 3.8 and lack schedd.

The runner sends down descriptor 3 the text of loader.py, the other modules of this package, the
settings, and then a batch of attempts and its deadline for each opening of the gate. Reports go to
descriptor 4, a line each, with tabs between the fields:

    last  STATUS TIME CPU RESULT FAILURE  the run has ended, and with it the batch
    next  (the same)                      the run has ended, and the next begins
    late                                  it does not after all: the deadline has passed
    exit  (the same)                      the run ends with this process
    returned  RUN                         the run has succeeded, whatever happens from here on
    retire  REASON                        this worker must serve no further run
    stale                                 the code on disk has changed; nothing was begun
    progress  RUN VALUE
    note  TEXT                            advice for the job's log

A worker with several runs at once is sent lists of attempts, and the ids of runs to stop. It puts
RUN first in `note` and `retire`, and in place of the first three reports it has these:

    begin  COUNT                          so many of the attempts that it was sent may have begun
    end  RUN STATUS TIME RESULT FAILURE
    out  RUN DATA, and err                the run's output, in Base64
    blocked  RUN                          the run holds up the event loop; 0 once none does

FAILURE is the exception's class, a tab and the reason. In text, NUL stands for a newline.
After `Snooze`, the seconds take the reason's place.
RESULT is JSON, or in a flow "!" and why the value has none.
The runner does not wait on that pipe. A byte on descriptor 3 makes it read.

These modules import each other only as `from .module import name`, which loader.py serves. They
bind what they need of `os` and `time` when they load, since a job may patch either.
"""
