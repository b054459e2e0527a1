FROM scratch
COPY busybox /bin/busybox
RUN ["/bin/busybox", "--install", "-s", "/bin"]
USER 65535
# Process 1 ignores SIGTERM unless it traps it, and every pod would then take its whole grace period to stop.
CMD ["/bin/sh", "-c", "trap 'exit 0' TERM INT; sleep 2147483647 & wait"]
