# Example Prometheus rules for schedd. List this file under rule_files in prometheus.yml.
groups:
  - name: schedd
    rules:
      - alert: ScheddDown
        # `up` also covers schedd web itself. "schedd" is the job_name of the scrape config.
        expr: schedd_daemon_up == 0 or up{job="schedd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "schedd does not answer on {{ $labels.instance }}"

      - alert: ScheddDrained
        expr: schedd_drained == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is drained, and starts no job: run schedd undrain"

      - alert: ScheddJobFailing
        expr: schedd_job_failing == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} has failed, and not succeeded since"

      - alert: ScheddJobOverdue
        expr: schedd_job_overdue == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job_name }} has not succeeded within expect_success_within"

      - alert: ScheddJobFileBroken
        expr: schedd_job_broken == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The file of {{ $labels.job_name }} has a mistake: run schedd check"

      - alert: ScheddApprovalWaiting
        expr: schedd_job_approvals > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} awaits approval: run schedd status"

      - alert: ScheddJobStartsLate
        expr: schedd_job_last_lateness_seconds > 60
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} started {{ $value | humanizeDuration }} late"

      - alert: ScheddQueueGrowing
        expr: schedd_job_queue_depth > 100 and deriv(schedd_job_queue_depth[30m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} has {{ $value }} runs waiting, and is falling behind"
