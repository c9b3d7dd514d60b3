import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** Lends the tests RocketMQ's official Java client. */
public class RocketClient {
    public static void main(String[] args) throws Exception {
        // The producer's threads would keep it alive after a failure.
        Thread.currentThread().setUncaughtExceptionHandler((thread, failure) -> {
            failure.printStackTrace();
            System.exit(1);
        });
        if (args[0].equals("produce")) {
            produce(args[1], args[2]);
        } else {
            allocate(Integer.parseInt(args[1]));
        }
        System.exit(0);
    }

    /** Sends standard input once in each codec, whose name is its tag. */
    static void produce(String nameServer, String topic) throws Exception {
        byte[] body = System.in.readAllBytes();
        DefaultMQProducer producer = new DefaultMQProducer("java");
        producer.setNamesrvAddr(nameServer);
        producer.setSendMsgTimeout(60_000);
        producer.setMqClientApiTimeout(60_000);
        producer.setMaxMessageSize(Integer.MAX_VALUE);
        producer.start();
        for (CompressionType codec : CompressionType.values()) {
            producer.setCompressType(codec);
            Message message = new Message(topic, codec.name(), "k1 k2", body);
            message.putUserProperty("region", "north");
            producer.send(message);
        }
    }

    /** Prints "queues members index: ids" for every group up to a size. */
    static void allocate(int most) {
        for (int queues = 1; queues <= most; queues++) {
            for (int members = 1; members <= most; members++) {
                List<MessageQueue> all = new ArrayList<>();
                List<String> ids = new ArrayList<>();
                while (all.size() < queues) all.add(new MessageQueue("t", "b", all.size()));
                while (ids.size() < members) ids.add(String.valueOf(ids.size()));
                for (String id : ids) {
                    List<MessageQueue> share = new AllocateMessageQueueAveragely().allocate("g", id, all, ids);
                    System.out.println(queues + " " + members + " " + id + ": " + share.stream().map(MessageQueue::getQueueId).toList());
                }
            }
        }
    }
}
