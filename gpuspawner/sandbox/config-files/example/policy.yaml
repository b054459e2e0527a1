# The demo's example policy. Edits apply while it runs.
limits:
  groups:
    vision: {gpus: 8, guaranteed: {A100: 4}}
preemption:
  grace: 1m          # short, so that you can watch GPUs being taken back
  over_limit: true   # allows preemptible jobs
idle:
  enforce: true
  pause_after: 1m    # short, so that you can watch an idle server being paused for someone who waits
reservations:
  - name: ml-course
    groups: [course]
    profile: t4-shared
    count: 2
    when: "Tue 10:00-12:00"
    timezone: UTC
bookings:
  self_service: true
