# For a scrape job named harnessd. Leave roaming nodes out of that job: they sleep, and lose their quorum, by design.
groups:
  - name: harnessd
    rules:
      - alert: HarnessdDown
        expr: up{job="harnessd"} == 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} does not answer." }
      - alert: HarnessdNoQuorum
        expr: harnessd_quorum == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "Claims in {{ $labels.space }} are refused on {{ $labels.instance }}." }
      - alert: HarnessdNoSpareVoter
        expr: harnessd_failures_tolerated == 0 and harnessd_voters > 1 and harnessd_quorum == 1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "One more failure would stop {{ $labels.space }}." }
      - alert: HarnessdStorageFailed
        expr: harnessd_storage_failed == 1
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} writes nothing until its disk is mended and it is restarted." }
      - alert: HarnessdDiskLow
        expr: harnessd_disk_free_bytes < 2^30
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} has under 1 GiB free." }
      - alert: HarnessdReplicaStalled
        expr: harnessd_replica_stalled == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} takes no part in {{ $labels.space }}; its status says why." }
      - alert: HarnessdForkedLog
        expr: max by (space_id, space) (harnessd_forks) > 0
        labels: { severity: critical }
        annotations: { summary: "A member of {{ $labels.space }} has rewritten its receipts." }
      - alert: HarnessdParkedItems
        expr: max by (space_id, space) (harnessd_items{state="parked"}) > 0
        for: 30m
        labels: { severity: info }
        annotations: { summary: "Items in {{ $labels.space }} wait for a person." }
