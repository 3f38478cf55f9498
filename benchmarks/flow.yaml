app:
  id: bench
  version: '1'
  graphs:
    - subscribes: three
      expire: '{{ input.expire | default("7d") }}'
      activities:
        start: {type: trigger}
        one: {type: worker, topic: step, input: {maps: {n: '{{ input.n }}'}}}
        two: {type: worker, topic: step, input: {maps: {n: '{{ one.output.data.n }}'}}}
        three:
          type: worker
          topic: step
          input: {maps: {n: '{{ two.output.data.n }}'}}
          job: {maps: {n: '{{ output.n }}'}}
      transitions:
        start: [{to: one}]
        one: [{to: two}]
        two: [{to: three}]

    - subscribes: services
      activities:
        start: {type: trigger}
        one: {type: worker, topic: service, input: {maps: {n: '{{ input.n }}'}}}
        two: {type: worker, topic: service, input: {maps: {n: '{{ one.output.data.n }}'}}}
        three:
          type: worker
          topic: service
          input: {maps: {n: '{{ two.output.data.n }}'}}
          job: {maps: {n: '{{ output.n }}'}}
      transitions:
        start: [{to: one}]
        one: [{to: two}]
        two: [{to: three}]

    # Workers in another process are not handed a task that has a short `queue_timeout`.
    - subscribes: queued
      activities:
        start: {type: trigger}
        one: {type: worker, topic: step, queue_timeout: 9s, input: {maps: {n: '{{ input.n }}'}}}
        two:
          type: worker
          topic: step
          queue_timeout: 9s
          input: {maps: {n: '{{ one.output.data.n }}'}}
        three:
          type: worker
          topic: step
          queue_timeout: 9s
          input: {maps: {n: '{{ two.output.data.n }}'}}
          job: {maps: {n: '{{ output.n }}'}}
      transitions:
        start: [{to: one}]
        one: [{to: two}]
        two: [{to: three}]

    - subscribes: signal
      activities:
        start: {type: trigger}
        one: {type: worker, topic: step, input: {maps: {n: '{{ input.n }}'}}}
        wait:
          type: hook
          signal: {topic: add, match: {id: '{{ job.metadata.jid }}'}}
          timeout: 1h
        two:
          type: worker
          topic: step
          input: {maps: {n: '{{ one.output.data.n + wait.output.data.n }}'}}
          job: {maps: {n: '{{ output.n }}'}}
      transitions:
        start: [{to: one}]
        one: [{to: wait}]
        wait: [{to: two}]

    - subscribes: parallel
      activities:
        start: {type: trigger}
        all:
          type: worker
          topic: step
          each: '{{ range(input.n) }}'
          input: {maps: {n: '{{ item }}'}}
          job: {maps: {n: '{{ output.results | sum(attribute="n") }}'}}
      transitions:
        start: [{to: all}]

    - subscribes: loop
      activities:
        start: {type: trigger}
        top: {type: hook, output: {maps: {n: 0}}}
        count:
          type: worker
          topic: step
          input: {maps: {n: '{{ top.output.data.n }}'}}
          job: {maps: {n: '{{ output.n }}'}}
        again: {type: cycle, ancestor: top, input: {maps: {n: '{{ count.output.data.n }}'}}}
      transitions:
        start: [{to: top}]
        top: [{to: count}]
        count: [{to: again, when: '{{ output.n < input.n }}'}]

    - subscribes: sleep
      activities:
        start: {type: trigger}
        nap:
          type: hook
          until: '{{ input.until }}'
          job: {maps: {n: '{{ date.now() - date.parse(input.until) }}'}}
      transitions:
        start: [{to: nap}]

    - subscribes: conversation
      activities:
        start: {type: trigger, job: {maps: {said: []}}}
        top: {type: hook}
        turn:
          type: worker
          topic: say
          input: {maps: {said: '{{ job.data.said }}', bytes: '{{ input.bytes }}'}}
          job: {maps: {said: '{{ job.data.said + [output.text] }}'}}
        again: {type: cycle, ancestor: top}
      transitions:
        start: [{to: top}]
        top: [{to: turn}]
        turn: [{to: again, when: '{{ round + 1 < input.n }}'}]

    - subscribes: pass
      activities:
        start: {type: trigger}
        one: {type: worker, topic: echo, input: {maps: {value: '{{ input.value }}'}}}
        two: {type: worker, topic: echo, input: {maps: {value: '{{ one.output.data.value }}'}}}
        three: {type: worker, topic: echo, input: {maps: {value: '{{ two.output.data.value }}'}}}
        four: {type: worker, topic: echo, input: {maps: {value: '{{ three.output.data.value }}'}}}
        five:
          type: worker
          topic: echo
          input: {maps: {value: '{{ four.output.data.value }}'}}
          job: {maps: {value: '{{ output.value }}'}}
      transitions:
        start: [{to: one}]
        one: [{to: two}]
        two: [{to: three}]
        three: [{to: four}]
        four: [{to: five}]

    - subscribes: listen
      activities:
        start: {type: trigger}
        top: {type: hook}
        hear:
          type: hook
          signal: {topic: note, match: {key: '{{ input.key }}'}}
          job: {maps: {n: '{{ output.n }}'}}
        again: {type: cycle, ancestor: top}
      transitions:
        start: [{to: top}]
        top: [{to: hear}]
        hear: [{to: again, when: '{{ output.n < input.n }}'}]

    - subscribes: deadline
      activities:
        start: {type: trigger}
        wait:
          type: hook
          signal: {topic: paid, match: {n: '{{ input.n }}'}}
          timeout: '{{ input.seconds }}'
      transitions:
        start: [{to: wait}]

    - subscribes: limited
      concurrency: {key: one, limit: 5}
      activities:
        start: {type: trigger}
        nap: {type: hook, sleep: 1h}
      transitions:
        start: [{to: nap}]
