package rocketmq

import (
	"maps"
	"testing"
)

// routeOf493 is as a name server of 4.9.3 writes it.
const routeOf493 = `{"brokerDatas":[{"brokerAddrs":{0:"10.0.0.1:10911",1:"10.0.0.2:10911"},"brokerName":"a","cluster":"c"},` +
	`{"brokerAddrs":{10:"10.0.0.4:10911",2:"10.0.0.3:10911"},"brokerName":"b","cluster":"c"}],"filterServerTable":{},"queueDatas":[` +
	`{"brokerName":"a","perm":6,"readQueueNums":4,"topicSysFlag":0,"writeQueueNums":2},{"brokerName":"b","perm":4,"readQueueNums":3,"topicSysFlag":0,"writeQueueNums":3}]}`

func TestRouteNamesTheMasterOrElseTheFirstSlave(t *testing.T) {
	got, err := parseRoute([]byte(routeOf493))
	want := route{"a": {address: "10.0.0.1:10911", reads: 4, appends: 2}, "b": {address: "10.0.0.3:10911", slave: true, reads: 3}}
	if err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func FuzzRoute(f *testing.F) {
	f.Add([]byte(routeOf493))
	f.Add([]byte(`{"brokerDatas":[{"brokerAddrs":{"0":"a:1"},"brokerName":"a"}],"queueDatas":[{"brokerName":"a","perm":6,"readQueueNums":-1}]}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		r, err := parseRoute(body)
		if err != nil {
			return
		}
		for broker, entry := range r {
			if min(entry.reads, entry.appends) < 0 || max(entry.reads, entry.appends) > maxQueues {
				t.Fatalf("broker %q has %+v", broker, entry)
			}
			if owners := allot(r, "t", broker, []string{"x", "y", "z"}); len(owners) != entry.reads {
				t.Fatalf("%d of the %d queues of broker %q have an owner", len(owners), entry.reads, broker)
			}
		}
	})
}
