# The simulator's flow. Each version is this text with its number in place of VERSION.
app:
  id: sim
  version: 'VERSION'
  graphs:
    - subscribes: sequence
      publishes: sequence.ended
      expire: '{{ input.expire }}'
      activities:
        start: {type: trigger, job: {maps: {token: '{{ input.token }}/after'}}}
        first:
          type: worker
          topic: quick
          input: {maps: {version: 'VERSION', grow: '{{ input.grow | default(0) }}'}}
        second:
          type: worker
          topic: quick
          input:
            maps:
              version: 'VERSION'
              saw: {first: '{{ first.output.data.run }}'}
              padding: '{{ first.output.data.padding }}'
          job: {maps: {length: '{{ output.length }}'}}
        third:
          type: worker
          topic: quick
          input: {maps: {version: 'VERSION', saw: {second: '{{ second.output.data.run }}'}}}
          job: {maps: {run: '{{ output.run }}'}}
      transitions: {start: [{to: first}], first: [{to: second}], second: [{to: third}]}

    - subscribes: follower
      after: {topic: sequence.ended}
      expire: 1s
      activities:
        start: {type: trigger}

    - subscribes: single
      expire: '{{ input.expire | default(1) }}'
      # SCHEDULE
      activities:
        start: {type: trigger}
        work:
          type: worker
          topic: quick
          retry: {attempts: 3, delay: 100ms, factor: 6}
          input: {maps: {version: 'VERSION', fails: '{{ input.fails | default(0) }}'}}
          job: {maps: {attempt: '{{ output.attempt }}', run: '{{ output.run }}'}}
      transitions: {start: [{to: work}]}

    - subscribes: nap
      expire: '{{ input.expire }}'
      activities:
        start: {type: trigger}
        sleep: {type: hook, sleep: '{{ input.seconds }}'}
        work: {type: worker, topic: quick, input: {maps: {version: 'VERSION'}}}
      transitions: {start: [{to: sleep}], sleep: [{to: work}]}

    - subscribes: deadline
      expire: '{{ input.expire }}'
      activities:
        start: {type: trigger}
        book:
          type: worker
          topic: slow
          timeout: 1s
          queue_timeout: '{{ input.patience | default(null) }}'
          input: {maps: {version: 'VERSION', seconds: '{{ input.seconds }}'}}
          undo: &undo {topic: quick, input: {maps: {undoes: '{{ output.run }}'}}}
      transitions: {start: [{to: book}]}

    - subscribes: join
      expire: '{{ input.expire }}'
      activities:
        start: {type: trigger}
        left: {type: worker, topic: quick, input: {maps: {version: 'VERSION'}}}
        right: {type: worker, topic: slow, input: {maps: {seconds: '{{ input.seconds }}'}}}
        both:
          type: worker
          topic: quick
          input:
            maps:
              version: 'VERSION'
              saw: {left: '{{ left.output.data.run }}', right: '{{ right.output.data.run }}'}
          job: {maps: {joined: true}}
      transitions: {start: [{to: left}, {to: right}], left: [{to: both}], right: [{to: both}]}

    - subscribes: each
      expire: '{{ input.expire }}'
      activities:
        start: {type: trigger}
        all:
          type: worker
          topic: quick
          each: '{{ input.items }}'
          concurrency: 3
          input: {maps: {version: 'VERSION', padding: '{{ item }}'}}
          job: {maps: {lengths: '{{ output.results | map(attribute="length") | list }}'}}
      transitions: {start: [{to: all}]}

    - subscribes: cycle
      expire: '{{ input.expire }}'
      activities:
        start: {type: trigger, job: {maps: {count: 0}}}
        top: {type: hook, cycle: true}
        work:
          type: worker
          topic: quick
          input: {maps: {version: 'VERSION'}}
          job: {maps: {count: '{{ job.data.count + 1 }}'}}
        again: {type: cycle, ancestor: top}
      transitions:
        start: [{to: top}]
        top: [{to: work}]
        work: [{to: again, when: '{{ job.data.count < input.rounds }}'}]

    - subscribes: progress
      expire: '{{ input.expire }}'
      activities:
        start: {type: trigger}
        work: {type: worker, topic: quick, input: {maps: {version: 'VERSION', reports: 2}}}
        heard: {type: hook}
      transitions: {start: [{to: work}], work: [{to: heard, conditions: {code: 202}}]}

    - subscribes: listen
      expire: '{{ input.expire }}'
      activities: &listening
        start: {type: trigger, job: {maps: {count: 0}}}
        top: {type: hook, cycle: true}
        wait: &wait
          type: hook
          signal: {topic: poke, match: {key: '{{ input.key }}'}}
          timeout: '{{ input.seconds }}'
          job: {maps: {count: '{{ job.data.count + 1 }}'}}
        again: {type: cycle, ancestor: top}
      transitions: &rounds
        start: [{to: top}]
        top: [{to: wait}]
        wait: [{to: again, when: '{{ job.data.count < input.rounds }}'}]

    - subscribes: consume
      expire: '{{ input.expire }}'
      activities:
        <<: *listening
        wait: {<<: *wait, signal: {topic: poke, match: {key: '{{ input.key }}'}, queue: true}}
      transitions: *rounds

    - subscribes: tell
      expire: '{{ input.expire }}'
      activities:
        start: {type: trigger}
        poke:
          type: signal
          subtype: one
          topic: poke
          signal: {maps: {key: '{{ input.key }}', token: '{{ input.token }}/signal'}}
      transitions: {start: [{to: poke}]}

    - subscribes: parent
      expire: '{{ input.expire }}'
      activities:
        start: {type: trigger}
        child:
          type: await
          topic: '{{ input.child }}'
          input:
            maps:
              token: '{{ input.token }}/child'
              expire: '{{ input.expire }}'
              seconds: '{{ input.seconds }}'
              fails: '{{ input.fails | default(0) }}'
          job: {maps: {answered: true}}
      transitions: {start: [{to: child}]}

    - subscribes: named
      expire: '{{ input.expire }}'
      activities:
        start: {type: trigger, stats: {id: '{{ input.token }}'}}
        book:
          type: worker
          topic: slow
          input: {maps: {seconds: '{{ input.seconds }}'}}
          undo: *undo
      transitions: {start: [{to: book}]}

    - subscribes: saga
      expire: '{{ input.expire }}'
      activities:
        start: {type: trigger}
        book: {type: worker, topic: quick, input: {maps: {version: 'VERSION'}}, undo: *undo}
        book_slowly:
          type: worker
          topic: slow
          input: {maps: {seconds: '{{ input.seconds }}'}}
          undo: *undo
        pay: {type: worker, topic: quick, input: {maps: {fails: '{{ input.fails | default(0) }}'}}}
      transitions: {start: [{to: book}], book: [{to: book_slowly}, {to: pay}]}

    - subscribes: trip
      expire: '{{ input.expire }}'
      concurrency: {key: '{{ input.key }}', limit: 1}
      activities:
        start: {type: trigger, job: {maps: {runs: []}}}
        book:
          type: worker
          topic: slow
          input: {maps: {seconds: '{{ input.seconds }}'}}
          job: {maps: {runs: '{{ job.data.runs + [output.run] }}'}}
          undo: *undo
        book_too:
          type: worker
          topic: slow
          # It succeeds between the child's two steps, so their undos must take turns.
          input: {maps: {seconds: '{{ input.seconds * 2 }}'}}
          job: {maps: {runs: '{{ job.data.runs + [output.run] }}'}}
          undo: *undo
        child:
          type: await
          topic: trip
          undo: true
          input:
            maps:
              token: '{{ input.token }}/child'
              key: '{{ input.key }}'
              expire: 600
              seconds: '{{ input.seconds }}'
              depth: '{{ input.depth - 1 }}'
          job: {maps: {runs: '{{ job.data.runs + output.runs }}'}}
        pay: {type: worker, topic: quick, input: {maps: {fails: '{{ input.fails | default(0) }}'}}}
      transitions:
        start: [{to: book}]
        book: [{to: book_too}, {to: child, when: '{{ input.depth > 0 }}'}]
        book_too: [{to: pay}]
        child: [{to: pay}]

    - subscribes: limited
      expire: '{{ input.expire }}'
      concurrency: {key: '{{ input.key }}', limit: 2}
      activities:
        start: {type: trigger}
        work: {type: worker, topic: slow, input: {maps: {seconds: '{{ input.seconds }}'}}}
      transitions: {start: [{to: work}]}
