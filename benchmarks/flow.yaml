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
